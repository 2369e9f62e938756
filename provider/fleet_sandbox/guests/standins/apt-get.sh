#!/bin/sh
# Changes nothing on this machine: it is logged, and meets the package lock as apt does.
printf '%s\n' "apt-get $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
lock=$FLEET_SANDBOX_GUEST/package-lock
case " $* " in
    # No setting makes apt wait for the lock on its lists.
    *" update "*) file=/var/lib/apt/lists/lock seconds=0 ;;
    *)
        file=/var/lib/dpkg/lock-frontend
        seconds=$({ cat "$FLEET_SANDBOX_GUEST"/root/etc/apt/apt.conf.d/* 2>/dev/null; echo "$*"; } |
            sed -n 's/.*DPkg::Lock::Timeout[= "]*\([0-9]*\).*/\1/p' | tail -n 1)
        ;;
esac
held="Could not get lock $file. It is held by process 1234 (unattended-upgr)"
while [ -e "$lock" ]; do
    [ $((seconds -= 1)) -ge 0 ] || { echo "E: $held" >&2; exit 100; }
    echo "Waiting for cache lock: $held..."
    sleep 1
done
case " $* " in *" install "*" nfs-common "*)
    helpers=$FLEET_SANDBOX_GUEST/root/sbin
    mkdir -p "$helpers" && : >"$helpers/mount.nfs" && chmod +x "$helpers/mount.nfs"
    ;;
esac
