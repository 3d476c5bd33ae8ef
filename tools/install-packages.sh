#!/bin/sh
# Usage: install-packages.sh PACKAGE|COMMAND:PACKAGE ...
# Installs the Debian packages that are missing, and starts no service.
# COMMAND:PACKAGE is satisfied by a COMMAND from anywhere on the PATH.

set -eu

if ! command -v dpkg-query > /dev/null; then
    echo "This is not Debian; make sure that these are installed: $*" >&2
    exit 0
fi

installed=$(dpkg-query -W -f '${db:Status-Status}:${Package} ')
missing=

for wanted; do
    case $wanted in
        *:*) command -v "${wanted%:*}" > /dev/null && continue ;;
    esac

    case " $installed" in
        *" installed:${wanted#*:} "*) ;;
        *) missing="$missing ${wanted#*:}" ;;
    esac
done

[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "Installing with sudo:$missing" >&2

    # shellcheck disable=SC2086
    sudo sh "$0" $missing && exit 0

    echo "Could not install them. As root, run: apt-get install$missing" >&2
    exit 1
fi

# "make -j" may run several of these at once, and apt refuses to wait.
exec 9< /var/lib/dpkg
flock 9

# A package's scripts ask this file whether they may start its service.
policy=/usr/sbin/policy-rc.d

if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod +x $policy
fi

export DEBIAN_FRONTEND=noninteractive

apt-get update -q
# shellcheck disable=SC2086
apt-get install -q -y --no-install-recommends $missing

# Nor at the next boot: nginx, Redis and Prometheus would all open ports.
for package in $missing; do
    if [ -e "/etc/init.d/$package" ]; then
        update-rc.d "$package" disable
        echo "To start $package at boot: systemctl enable $package" >&2
    fi
done
