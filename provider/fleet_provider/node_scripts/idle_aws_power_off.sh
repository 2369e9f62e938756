# How an idle instance stops or ends itself on AWS. The instance's shutdown behaviour decides which.

power_off() { poweroff; }
