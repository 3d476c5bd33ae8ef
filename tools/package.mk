# Ways to put the built module to use.

PORT ?= 20128

MODULES_DIR ?= $(shell '$(NGINX_BINARY)' -V 2>&1 \
    | sed -n 's/.*--modules-path=\([^ ]*\).*/\1/p')

# Debian's nginx.conf includes every file here.
LOAD_DIR = /etc/nginx/modules-enabled
LOAD_FILE = $(DESTDIR)$(LOAD_DIR)/50-mod-http-a2a.conf

SUDO = $(if $(DESTDIR)$(filter 0,$(shell id -u)),,sudo)

.PHONY: run install uninstall deb

run: module
	@$(PACKAGES) curl:curl
	@exec tools/run/run.sh '$(NGINX_BINARY)' $(MODULE) $(BUILD)/run $(PORT)

install: module
	@[ -n '$(MODULES_DIR)' ] || { \
	    echo "Set MODULES_DIR to the directory of nginx's modules." >&2; exit 1; }
	$(SUDO) install -D -m 644 $(MODULE) '$(DESTDIR)$(MODULES_DIR)/$(NAME).so'
	@line='load_module $(MODULES_DIR)/$(NAME).so;'; \
	if [ '$(NGINX_BINARY)' = /usr/sbin/nginx ] && [ -d $(LOAD_DIR) ]; then \
	    echo "$$line" > $(BUILD)/load.conf; \
	    $(SUDO) install -D -m 644 $(BUILD)/load.conf '$(LOAD_FILE)' || exit 1; \
	    echo "Installed; $(LOAD_FILE) loads it.  Restart nginx."; \
	else \
	    echo "Installed.  Put this at the top of nginx.conf: $$line"; \
	fi

uninstall:
	$(SUDO) rm -f '$(DESTDIR)$(MODULES_DIR)/$(NAME).so' '$(LOAD_FILE)'

# In a copy, as dpkg-buildpackage writes beside its source and takes no spaces.
deb: build-packages
	@$(PACKAGES) build-essential debhelper fakeroot
	@mkdir -p $(BUILD)
	@set -e; copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; \
	mkdir "$$copy/source"; \
	tar -c --exclude ./.git --exclude ./build . | tar -x -C "$$copy/source"; \
	(cd "$$copy/source" && MAKEFLAGS= dpkg-buildpackage -b -us -uc); \
	cp "$$copy"/*.deb $(BUILD); \
	ls $(BUILD)/*.deb
