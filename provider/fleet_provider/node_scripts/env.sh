# The env file. Its first line names the claim that wrote it.

write_env() {
    if [ -z "$env" ]; then
        if enter_private; then remove_env_here; fi
        return 0
    fi
    make_private
    { printf '# fleet %s\n%s' "$id" "$env" >"env-$mark" && rm_unless_plain env && mv -f "env-$mark" env; } || {
        rm -f "env-$mark"
        fail "cannot write $private/env"
    }
}

rm_unless_plain() { is_plain_file "$1" || rm -rf "$1"; }

remove_env_here() {
    rm -f env env-*
    folder=$PWD
    cd / && rmdir -- "$folder"
} 2>/dev/null

# For a claim that is gone: the file may be the next holder's by now.
remove_own_env() {
    enter_private && is_plain_file env && read -r line <./env && [ "$line" = "# fleet $id" ] && remove_env_here
}

remove_every_env() {
    for folder in "$base/$stem"user-*; do
        if enter "$folder"; then remove_env_here; fi
    done
}
