# make run       try the agent on 127.0.0.1:20128
# make module    build build/ngx_http_a2a_module.so
# make install   install it into the system's nginx
# make deb       build the Debian package
# make test      run every suite, plain and then under ASan and UBSan
# make lint      run the linters; "make format" fixes the layout
# make coverage  measure the line coverage of src/
# make bench     measure CPU time per request
#
# The default nginx is Debian's.  For another, set NGINX_SRC to its source and
# NGINX to its binary; without NGINX, a binary is built from that source.

NAME = ngx_http_a2a_module
BUILD ?= build
CFLAGS ?= -O2 -g

# release, asan, coverage or fuzz; each has its own directory under $(BUILD).
VARIANT ?= release

.DEFAULT_GOAL = module
.DELETE_ON_ERROR:
.SUFFIXES:
MAKEFLAGS += --no-print-directory

# V=1 shows the compiler's command lines.
Q = $(if $(V),,@)

PARALLEL = $(if $(findstring -j,$(MAKEFLAGS)),,-j$$(nproc))
PACKAGES = tools/install-packages.sh

include tools/module.mk tools/lint.mk tools/package.mk t/test.mk
include $(wildcard t/*/*.mk)

.PHONY: clean python-tools

PYTHON = build/venv/bin/python

python-tools:
	@$(PACKAGES) python3 python3-venv
	@tools/install-tools.sh venv tools/requirements.txt

clean:
	rm -rf $(BUILD)
