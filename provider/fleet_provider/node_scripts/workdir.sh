# Unpacks a workdir in the job's folder. It uses the files that folder.sh describes.

# The archive arrives as file 3, once we have said that we are reading. It adds to what is there.
unpack_workdir() {
    { has_supervisor && IFS= read -r job_folder <folder; } || fail_lapsed
    locate_signs "$job_folder"
    turn=${signs}copy-$job
    if mkdir -- "$turn" 2>/dev/null; then
        : >|unpacks
    elif [ -d "$turn" ] && [ ! -e unpacks ]; then
        return 0
    fi
    umask "$login_umask"
    unpack=unpack_all
    if [ -e "$shared/leases/$job/name" ] || [ -e resumes ]; then unpack=unpack_sparing_results; fi
    say reading
    { said=$("$unpack" 2>&1); } 5>&1 || fail "cannot unpack the workdir in $job_folder: ${said%%"$newline"*}"
}

unpack_all() { cd -- "$job_folder" && tar -xzof - <&3; }

# A file stays if it was written on the node, and later than the workdir's. What we sent is always replaced,
# so that older code can follow newer. The first few files that stay are named on file 5.
unpack_sparing_results() {
    sent=${signs}sent kept=0
    rm -rf -- "$turn/files" && mkdir -m 700 -- "$turn/files" && cd -- "$turn/files" && tar -xzof - <&3 &&
        find . -type d -exec chmod u+w {} + || return
    find . ! -type d | mark_sent | while IFS= read -r entry; do
        path=${entry#* }
        [ "$job_folder/$path" -nt "./$path" ] || continue
        case $entry in sent\ *) [ "$job_folder/$path" -nt "$sent" ] || continue ;; esac
        rm -f -- "./$path" || exit
        [ "$((kept += 1))" -gt 5 ] || say kept "${path#./}" >&5
    done || return
    # The list is made last, so that it is newer than all that it names.
    tar -cf - . | (cd -- "$job_folder" && tar -xof -) && rm -f -- "$sent" && (umask 077 && find . ! -type d >"$sent") &&
        rm -rf -- "$turn/files"
}

# Puts "sent" before each path that the last run's workdir brought, and "other" before the rest.
mark_sent() {
    SENT=$sent LC_ALL=C awk '
        BEGIN { while ((getline path <ENVIRON["SENT"]) > 0) sent[path] }
        { print ($0 in sent ? "sent " : "other ") $0 }'
}
