# Builds the module.  nginx's configure runs once, for its generated headers;
# compiling here gives exact dependencies and a directory for each variant.

NGINX_DIR = $(BUILD)/nginx
BUILD_PACKAGES = gcc libc6-dev libjansson-dev libhiredis-dev libssl-dev \
                 libpcre2-dev zlib1g-dev

ifndef NGINX_SRC
NGINX_SRC = /usr/share/nginx/src
NGINX ?= /usr/sbin/nginx
BUILD_PACKAGES += nginx nginx-dev
endif

ifndef NGINX
OWN_NGINX = $(NGINX_DIR)/objs/nginx
endif

NGINX_BINARY = $(or $(NGINX),$(abspath $(OWN_NGINX)))

# nginx reads a variable of this name as a list of inherited sockets.
unexport NGINX

SOURCES = $(NAME).c $(wildcard src/*.c src/*/*.c src/*/*/*.c)
EMBEDDED = $(foreach type,lua html css js, \
               $(wildcard src/*.$(type) src/*/*.$(type) src/*/*/*.$(type)))

OUT = $(BUILD)/$(VARIANT)
OBJECTS = $(SOURCES:%.c=$(OUT)/%.o)
BYTE_LISTS = $(patsubst %,$(BUILD)/inc/%.inc,$(notdir $(EMBEDDED)))
MODULE = $(if $(filter release,$(VARIANT)),$(BUILD),$(OUT))/$(NAME).so

SANITIZE = -O1 -fsanitize=address,undefined -fno-sanitize-recover=all \
           -fno-omit-frame-pointer

FLAGS_release = -fstack-protector-strong
FLAGS_asan = $(SANITIZE)
FLAGS_coverage = -O0 --coverage
FLAGS_fuzz = $(SANITIZE) -fsanitize=fuzzer-no-link -shared-libasan

ifeq ($(VARIANT),fuzz)
CC = clang
BUILD_PACKAGES += clang libclang-rt-dev
endif

WARNINGS = -Wall -Wextra -Wno-unused-parameter -Wpointer-arith -Werror

NGINX_INCLUDES = objs src/core src/event src/event/modules src/event/quic \
                 src/os/unix src/http src/http/modules src/http/v2 src/http/v3

INCLUDES = -Isrc -It/unit -I$(BUILD)/inc $(NGINX_INCLUDES:%=-I$(NGINX_DIR)/%) \
           $(CPPFLAGS)

COMPILE = $(CC) -fPIC $(WARNINGS) $(INCLUDES) $(CFLAGS) $(FLAGS_$(VARIANT))
LINK = $(CC) -shared $(CFLAGS) $(FLAGS_$(VARIANT)) $(LDFLAGS) -Wl,-Bsymbolic
LIBS = -ljansson -lhiredis -lssl -lcrypto -lz -lpthread

CONFIGURED = $(NGINX_DIR)/configured

# Writes $(1) to the target only if it differs, so that make sees a changed
# setting, or a removed source, as a changed file.
remember = mkdir -p $(@D); \
           echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@

.PHONY: module module-asan headers check-c build-packages always

module: $(OWN_NGINX)
	@$(MAKE) -s $(PARALLEL) $(MODULE)

module-asan:
	@$(MAKE) module VARIANT=asan

headers: $(CONFIGURED) $(BYTE_LISTS)

# Compiles FILES without linking.
check-c: headers
	$(Q)$(COMPILE) -fsyntax-only \
	    $(filter %.c %.h,$(or $(FILES),$(SOURCES)))

build-packages:
	@$(PACKAGES) $(BUILD_PACKAGES)

# The version is here because an upgraded nginx needs a new configure run.
$(BUILD)/nginx.settings: always | build-packages
	@$(call remember,$(NGINX_SRC) $(NGINX) $(NGINX_CC_OPT) $(NGINX_LD_OPT) \
	    $(shell grep -s 'define NGINX_VERSION' '$(NGINX_SRC)/src/core/nginx.h'))

$(CONFIGURED): $(BUILD)/nginx.settings
	@echo "configuring for the nginx in $(NGINX_SRC)"
	$(Q)tools/configure-nginx.sh '$(NGINX_SRC)' $(NGINX_DIR) '$(NGINX)' \
	    --with-cc-opt='$(CPPFLAGS) $(NGINX_CC_OPT)' \
	    --with-ld-opt='$(LDFLAGS) $(NGINX_LD_OPT)'
	@touch $@

$(NGINX_DIR)/objs/nginx: $(CONFIGURED)
	@echo "building nginx"
	@$(MAKE) -s $(PARALLEL) -C $(NGINX_DIR) -f objs/Makefile binary

vpath % $(sort $(dir $(EMBEDDED)))

$(BUILD)/inc/%.inc: % tools/embed.sh
	@mkdir -p $(@D)
	$(Q)tools/embed.sh $< $@

$(OUT)/compile.settings: always
	@$(call remember,$(COMPILE))

$(OUT)/link.settings: always
	@$(call remember,$(LINK) $(OBJECTS))

$(OUT)/%.o: %.c $(CONFIGURED) $(OUT)/compile.settings | $(BYTE_LISTS)
	@mkdir -p $(@D)
	@echo "cc $<"
	$(Q)$(COMPILE) -fvisibility=hidden -ffunction-sections -fdata-sections \
	    -MMD -MP -c -o $@ $<

# The list of modules, which configure writes, is all that nginx looks up.
$(OUT)/modules.o: $(CONFIGURED) $(OUT)/compile.settings
	$(Q)$(COMPILE) -c -o $@ $(NGINX_DIR)/objs/$(NAME)_modules.c

$(MODULE): $(OBJECTS) $(OUT)/modules.o $(OUT)/link.settings
	@echo "link $@"
	$(Q)$(LINK) -o $@ $(filter %.o,$^) $(LIBS)

$(BUILD)/asan/$(NAME).so: $(BUILD)/asan/tools/asan/leak_check.o \
                          | $(BUILD)/asan/preload.so

$(BUILD)/asan/preload.so: tools/asan/preload.c
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -fPIC $(WARNINGS) -o $@ $<

-include $(OBJECTS:.o=.d)
