#!/bin/sh
# `lsf` and `mount` of a bucket, whose files are a folder that all guests share. It contacts nothing.
printf '%s\n' "rclone $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
mode=rw remote=
for word; do
    case $word in --read-only) mode=ro ;; :*) remote=${word#:} ;; esac
done
case $1 in
    lsf)
        refusal=$FLEET_SANDBOX_GUEST/refused-$(printf %s "${remote%/*/}" | tr -c 'A-Za-z0-9.-' _)
        if [ -f "$refusal" ]; then echo "Failed to lsf: $(cat "$refusal")" >&2; exit 1; fi
        ;;
    mount) exec mount -t fuse.rclone -o "$mode" --source "$remote" "$word" ;;
    *) echo "rclone: the sandbox does not model $1" >&2; exit 1 ;;
esac
