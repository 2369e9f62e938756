# Edits authorized_keys. `add` and `remove` hold a key on each line. Keys match by their type and base64.

edit_authorized_keys() {
    { mkdir -p -- "$HOME/.ssh" && cd -- "$HOME/.ssh"; } || fail "cannot enter $HOME/.ssh"
    if [ -h authorized_keys ]; then fail "$PWD/authorized_keys is a link, which we do not follow"; fi
    old=
    if [ -e authorized_keys ]; then old=$(cat authorized_keys) || fail "cannot read $PWD/authorized_keys"; fi
    set -f
    new=
    each_line "$old" keep_unless_removed
    each_line "$add" append_unless_present
    { printf '%s' "$new" >"keys-$mark" && mv -f "keys-$mark" authorized_keys; } || {
        rm -f "keys-$mark"
        fail "cannot write $PWD/authorized_keys"
    }
}

each_line() {
    rest=${1:+$1$newline}
    while [ -n "$rest" ]; do
        "$2" "${rest%%"$newline"*}"
        rest=${rest#*"$newline"}
    done
}

# Options may stand before the key, and a comment after it.
find_key() {
    key=
    # shellcheck disable=SC2086 # This splits the line into words, with globbing off.
    set -- $1
    case ${1-} in "#"*) return 1 ;; esac
    while [ $# -gt 1 ]; do
        case "$1 $2" in ssh-*" AAAA"* | ecdsa-*" AAAA"* | sk-*" AAAA"*)
            key="$1 ${2%%[!A-Za-z0-9+/=]*}"
            return 0
            ;;
        esac
        shift
    done
    return 1
}

is_listed() { case $newline$1$newline in *"$newline$key$newline"*) return 0 ;; *) return 1 ;; esac }

present=

keep_unless_removed() {
    if find_key "$1" && is_listed "$remove"; then return 0; fi
    new=$new$1$newline
    present=$present$key$newline
}

append_unless_present() { find_key "$1" && is_listed "$present" || new=$new$1$newline; }
