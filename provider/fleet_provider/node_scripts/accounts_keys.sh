# Runs as a user, with their home, `add` or `keep`, and their keys on a line each. Our lines end in a comment of
# ours. Those that are not listed go, with any copy of their key. The keys that the user added stay.

keys=$3 old=''
umask 077
cd "$1" && mkdir -p .ssh && cd .ssh || exit
[ ! -e authorized_keys ] || old=$(cat authorized_keys) || exit
new=$(printf '%s\n' "$old" | KEYS=$keys awk -v mode="$2" '
    BEGIN { count = split(ENVIRON["KEYS"], key, "\n"); for (i in key) { split(key[i], word); listed[word[2]] } }
    { line[NR] = $0 }
    NF > 2 && $NF == "pulumi-fleet" { if ($(NF - 1) in listed) present[$(NF - 1)]; else gone[$(NF - 1)] }
    END {
        for (n = 1; n <= NR; n++) {
            for (body in gone) if (index(line[n] " ", " " body " ")) line[n] = ""
            if (line[n] != "") print line[n]
        }
        for (i = 1; mode == "add" && i <= count; i++) {
            split(key[i], word)
            if (!(word[2] in present)) print key[i], "pulumi-fleet"
        }
    }') || exit
[ "$new" != "$old" ] || exit 0
file=$(mktemp keys-XXXXXX) || exit
{ printf '%s\n' "$new" >"$file" && mv -f "$file" authorized_keys; } || { rm -f "$file"; exit 1; }
