# Takes, rewrites and releases the host's claim, which is $shared/claim/ID/claim.json.
# It uses no lock, which a killed run could leave behind, but only rename():
# - renaming a full folder to `claim` fails while `claim` holds anything, so one taker wins;
# - a path through ID exists only while ID holds the host, so nobody changes another's claim.
# `mv a/NAME b/` is always a rename to b/NAME, whereas `mv a b` would move a into a folder b.

read_claim() {
    enter "$shared/claim/$1" && is_plain_file claim.json &&
        text=$(dd if=claim.json bs="$largest" count=1 2>/dev/null) || return 1
    case $text in *"$newline"*) return 1 ;; esac
}

# Whether id $1 holds the host. The claim must begin with $2, so that one in a newer format is never changed.
holds() {
    read_claim "$1" || return 1
    case $text in "$2"*"}") return 0 ;; *) return 1 ;; esac
}

# A cloud node has no claim, so its `id` is empty.
is_ours() { [ -z "$id" ] || holds "$id" "$opening"; }

require_claim() { is_ours || fail "this fleet no longer has its claim. Run \`pulumi up --refresh\`"; }

show_claim() {
    say place "$shared/claim"
    # A claim that changes hands while we read it looks damaged, so try three times.
    for attempt in 1 2 3; do
        if try_show_claim; then return 0; fi
    done
    say unreadable
}

try_show_claim() {
    for folder in "$shared" "$shared/claim"; do
        if [ ! -e "$folder" ] && [ ! -h "$folder" ]; then return 0; fi
        enter "$folder" && [ -r . ] || return 1
    done
    set -- *
    [ $# -eq 1 ] || return 1
    if read_claim "$1"; then
        say claim "$1 $text"
    elif [ "$1" = "*" ]; then
        [ ! -e "$1" ]
    else
        # An empty folder is no claim: the cleaner of /var/tmp removes a file before its folder.
        enter "$shared/claim/$1" && [ -r . ] && [ -z "$(ls -A)" ]
    fi
}

# Makes $stage, from which a whole claim can be renamed into place and to which an old one can go.
make_stage() {
    make_base
    stage=tmp-$id-$mark
    # A release may remove the shared folder at any moment while it is empty.
    for attempt in 1 2 3 4 5; do
        (umask 0 && mkdir -- "$shared") 2>/dev/null
        if enter "$shared" && (umask 0 && mkdir "$stage") 2>/dev/null; then return 0; fi
    done
    fail "cannot write in $shared. It must be a folder, not a link, that every login can write in"
}

stage_claim() {
    make_stage
    (enter "$shared/$stage" && umask 0 && mkdir claim "claim/$id" &&
        printf '%s\n' "$claim" >"claim/$id/claim.json") && return 0
    remove_stage
    fail "cannot write a claim in $shared. Is the disk full?"
}

remove_stage() { enter "$shared" && rm -rf "$stage"; }

move_out() { enter "$shared/claim" && mv -f "./$1" "$shared/$stage/old" 2>/dev/null; }

take_claim() {
    if holds "$id" "$opening"; then return 0; fi
    if [ -h "$shared" ] || [ -h "$shared/claim" ]; then return 0; fi
    stage_claim
    if [ -n "$old_id" ] && holds "$old_id" "$old_opening"; then move_out "$old_id"; fi
    for attempt in 1 2 3; do
        if enter "$shared/claim"; then rmdir ./* 2>/dev/null; fi
        if enter "$shared" && mv -f "$stage/claim" ./ 2>/dev/null || is_taken; then
            remove_stage
            return 0
        fi
    done
    remove_stage
    fail "cannot put a claim in $shared. Let every login write in it and in its folder claim"
}

is_taken() { [ -n "$(ls -A -- "$shared/claim" 2>/dev/null)" ] && [ "$(try_show_claim || echo damaged)" ]; }

settle_claim() {
    holds "$id" "$opening" || return 0
    # The env goes first, so that a claim which says "finished" has it in place.
    [ -n "$keep_env" ] || write_env
    # A release that was cut short may have closed the host, which now stays in the fleet.
    reopen_node
    tell_slurm hold "gone-$id" ""
    stage_claim
    enter "$shared/claim/$id" && mv -f "$shared/$stage/claim/$id/claim.json" ./
    moved=$?
    remove_stage
    if holds "$id" "$opening"; then
        [ "$moved" -eq 0 ] || fail "cannot rewrite the claim in $shared"
        say settled
    else
        remove_own_env
    fi
}

touch_claim() {
    holds "$id" "$opening" || return 0
    touch -c claim.json . .. ../..
    if is_plain_file ../../cordon; then touch -c ../../cordon; fi
    if enter_private && is_plain_file env; then touch -c env .; fi
}

release_claim() {
    if holds "$id" "$opening"; then
        # Slurm drops the host only later, and must give it no job meanwhile.
        tell_slurm hold "gone-$id" "it has left the fleet"
        # These go first: once the claim is gone, the next holder may write its own.
        clear_ledger
        remove_every_env
        make_stage
        move_out "$id"
        remove_stage
        if holds "$id" "$opening"; then fail "this login cannot remove the claim in $shared"; fi
    elif [ "$(try_show_claim || echo damaged)" ]; then
        show_claim
        return 0
    else
        clear_ledger
        remove_own_env
    fi
    reopen_node
    tidy 2>/dev/null
}

# Removes empty folders, and the stages of killed runs: ours at once, and others' after a day.
tidy() {
    if enter "$shared/claim"; then rmdir ./*; fi
    enter "$shared" || return 0
    rm -rf "tmp-$id-"*
    find . ! -name . -prune -name 'tmp-*' -mtime +0 -exec rm -rf {} +
    rmdir claim leases
    cd / && rmdir -- "$shared"
}
