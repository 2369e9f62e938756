# Run by cloud-init at each boot, as root. The Deep Learning image puts its CUDA libraries on LD_LIBRARY_PATH,
# where they are loaded in place of those that a PyTorch wheel brings. This moves them to the loader's cache,
# which is searched after a wheel's own folders, so programs that need the image's libraries still find them.

etc=${0%/var/lib/cloud/*}/etc
profile=$etc/profile.d/dlami.sh
[ -f "$profile" ] && [ ! -f "$profile.original" ] || exit 0
# shellcheck disable=SC2016 # bash expands these.
folders=$(LD_LIBRARY_PATH='' bash -c '. "$0" >/dev/null; echo "$LD_LIBRARY_PATH"' "$profile" | tr : '\n')
cuda=$(echo "$folders" | grep '^/usr/local/cuda') || exit 0
kept=$(echo "$folders" | grep -v '^/usr/local/cuda' | grep . | paste -sd : -)
echo "$cuda" >"$etc/ld.so.conf.d/pulumi-fleet-cuda.conf" && ldconfig && cp "$profile" "$profile.original" || exit 0
cat >"$profile" <<END
# Written by pulumi-fleet. The image's CUDA folders are in /etc/ld.so.conf.d/pulumi-fleet-cuda.conf instead.
own_library_path=\${LD_LIBRARY_PATH-}
. '$profile.original'
LD_LIBRARY_PATH=\${own_library_path:+\$own_library_path${kept:+:}}'$kept'
unset own_library_path
END
