#!/bin/sh
# Makes the image samerun-stand-in, for machines that cannot pull NVIDIA's base: a minimal Debian
# with this machine's certificates and its Python 3.10. It needs root, debootstrap and an engine.
set -eu
python310=$(.venv/bin/python -c '
from toolkit.backends.interpreters import find_python
print(find_python("3.10") or exit("No Python 3.10 was found."))')
prefix=$("$python310" -c 'import sys; print(sys.base_prefix)')
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# The packages are the libraries that a Python built from source links to.
debootstrap --variant=minbase --include=libffi8,libsqlite3-0,libssl3,libreadline8 bookworm "$root"
cp -a "$prefix" "$root/opt/python310"
ln -s /opt/python310/bin/python3.10 "$root/usr/local/bin/python3.10"
cp /etc/ssl/certs/ca-certificates.crt "$root/opt/certificates.crt"
tar -C "$root" -c . | docker import \
    --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    --change 'ENV LD_LIBRARY_PATH=/opt/python310/lib' \
    --change 'ENV SSL_CERT_FILE=/opt/certificates.crt PIP_CERT=/opt/certificates.crt' \
    - samerun-stand-in
