# Tests on a QEMU guest with real cloud-init, systemd and sshd. They run under software emulation, and take minutes.
# They need Debian with qemu-system-x86, mmdebstrap and e2fsprogs, and root to build the image, which is then kept.
VM_IMAGE := $(VENV)/tools/vm

.PHONY: test-vm

test-vm: setup $(VM_IMAGE)/disk $(VM_IMAGE)-packages/Packages
	VM_IMAGE=$(abspath $(VM_IMAGE)) $(BIN)/pytest --durations=0 tests/vm $(VM_TESTS)

$(VM_IMAGE)/disk: tests/vm/build_image.sh
	sh $< $(VM_IMAGE)

$(VM_IMAGE)-packages/Packages: tests/vm/fetch_packages.sh $(VM_IMAGE)/disk
	sh $^ $(@D)
