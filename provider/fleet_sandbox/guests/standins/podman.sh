#!/bin/sh
# Also stands in for apptainer. This machine's own would really pull an image, and run it here.
echo "the sandbox runs no containers" >&2
exit 1
