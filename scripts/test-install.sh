#!/bin/sh
# Installs the package in a clean environment outside the checkout, and runs the quickstart on that copy.
#   wheel   a wheel built here
#   git     the last commit, by `pip install git+file://`
#   oldest  the wheel, with every dependency at its lower bound; then the test suite runs on those too
set -eu
how=$1
repository=$(cd "$(dirname "$0")/.." && pwd)
tools=$repository/.venv/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$tools/python" -m venv "$work/venv"
install() { "$work/venv/bin/python" -m pip install --quiet "$@"; }
build() { "$tools/python" -m pip wheel --quiet --no-deps --wheel-dir "$work" "$repository"; }

case $how in
wheel)
    build
    install --no-compile --constraint "$repository/constraints.txt" "$work"/*.whl
    ;;
git) install --no-compile --constraint "$repository/constraints.txt" "git+file://$repository" ;;
oldest)
    build
    # pip is left free, as the oldest Pulumi asks for a newer one than we do.
    sed -n -e '/"pip>=/d' -e '/^dependencies = \[/,/^]/s/^ *"\([a-z0-9-]*\)[^>]*>=\([0-9.]*\).*/\1==\2/p' \
        -e 's/^kubernetes = .*>=\([0-9.]*\).*/kubernetes==\1/p' \
        "$repository/pyproject.toml" | tee "$work/oldest.txt"
    install --constraint "$work/oldest.txt" "$(echo "$work"/*.whl)[dev]"
    ;;
*) echo "Give wheel, git or oldest." >&2 && exit 1 ;;
esac

for tool in "$tools"/pulumi* "$tools"/ssh* "$tools/zsh" "$tools/fish" "$tools/tcsh"; do
    [ -e "$work/venv/bin/${tool##*/}" ] || ln -s "$tool" "$work/venv/bin/"
done
mkdir -p "$work/project/examples"
cp "$repository/Pulumi.yaml" "$work/project/"
cp -R "$repository/examples/quickstart" "$work/project/examples/"
PATH=$work/venv/bin:$PATH
cd "$work/project"
python -c 'import sys, pulumi_fleet; assert pulumi_fleet.__file__.startswith(sys.prefix), pulumi_fleet.__file__'
pulumi-fleet sandbox -- sh examples/quickstart/demo.sh

if [ "$how" = oldest ]; then
    cd "$repository"
    pytest --numprocesses 3 --dist worksteal
fi
