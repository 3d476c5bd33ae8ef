# "make lint" and "make format", over every file or over FILES.

LINT_FILES := $(patsubst ./%,%,$(or $(FILES),$(NAME).c config config.make \
    $(shell find .ci conf-examples docs src t tools -type f \
        -not -path '*/servroot*' -not -path '*/node_modules/*' 2> /dev/null)))

C_FILES = $(filter %.c %.h,$(LINT_FILES))
PYTHON_FILES = $(filter %.py,$(LINT_FILES))
TYPED_PYTHON_FILES = $(filter-out t/%,$(PYTHON_FILES))
SHELL_FILES = $(filter %.sh .ci/run,$(LINT_FILES))
CONFIGURE_FILES = $(filter config config.make,$(LINT_FILES))
PERL_FILES = $(filter %.pm %.pl %.t,$(LINT_FILES))
LUA_FILES = $(filter %.lua,$(LINT_FILES))
JS_FILES = $(filter %.js %.mjs %.cjs,$(LINT_FILES))
TYPED_JS_FILES = $(filter src/%,$(JS_FILES))
GO_FILES = $(filter %.go,$(LINT_FILES))
RUST_FILES = $(filter %.rs,$(LINT_FILES))

NODE_TOOLS = build/lint/node_modules

# Each linter runs only if there is a file for it.
LINTERS = $(if $(C_FILES),lint-c-format lint-layers) \
          $(addprefix lint-tidy/,$(filter %.c,$(C_FILES))) \
          $(if $(PYTHON_FILES),lint-python) \
          $(if $(TYPED_PYTHON_FILES),lint-python-types) \
          $(if $(SHELL_FILES),lint-shell) \
          $(if $(CONFIGURE_FILES),lint-configure) \
          $(if $(PERL_FILES),lint-perl) \
          $(if $(LUA_FILES),lint-lua) \
          $(if $(GO_FILES),lint-go) \
          $(if $(RUST_FILES),lint-rust) \
          $(if $(JS_FILES),lint-js) \
          $(if $(TYPED_JS_FILES),lint-js-types)

.PHONY: lint format clang-tools node-tools

lint:
	@$(MAKE) -k $(PARALLEL) --output-sync $(LINTERS)
	@echo "lint: $(words $(LINT_FILES)) files, no findings"

format: clang-tools $(if $(PYTHON_FILES),python-tools)
	$(if $(C_FILES),@clang-format-14 -i $(C_FILES))
	$(if $(PYTHON_FILES),@$(PYTHON) -m ruff check -q --select I --fix $(PYTHON_FILES))
	$(if $(PYTHON_FILES),@$(PYTHON) -m ruff format -q $(PYTHON_FILES))

# The layout differs from one clang-format release to the next.
clang-tools:
	@$(PACKAGES) clang-format-14 clang-tidy-14 libclang-rt-14-dev

node-tools:
	@$(PACKAGES) node:nodejs npm:npm
	@tools/install-tools.sh lint tools/lint/package-lock.json

lint-c-format: clang-tools
	@clang-format-14 --dry-run --Werror $(C_FILES)

lint-layers: python-tools
	@$(PYTHON) tools/lint/layers.py src

lint-tidy/%: clang-tools headers
	@clang-tidy-14 --quiet $* -- $(WARNINGS) $(INCLUDES) \
	    -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=30000

lint-python: python-tools
	@$(PYTHON) -m ruff check -q $(PYTHON_FILES)
	@$(PYTHON) -m ruff format -q --check $(PYTHON_FILES)

lint-python-types: python-tools
	@$(PYTHON) -m mypy --no-error-summary $(TYPED_PYTHON_FILES)

lint-shell:
	@$(PACKAGES) shellcheck
	@shellcheck $(SHELL_FILES)

# These share their variables with nginx's configure, which sources them.
lint-configure:
	@$(PACKAGES) shellcheck
	@shellcheck --shell=sh --exclude=SC1091,SC2034,SC2154 $(CONFIGURE_FILES)

lint-perl:
	@$(PACKAGES) libperl-critic-perl
	@perlcritic --quiet --profile tools/lint/perlcriticrc $(PERL_FILES)

lint-lua:
	@$(PACKAGES) lua-check
	@luacheck -qqq --formatter plain --config tools/lint/luacheckrc $(LUA_FILES)

# gofmt succeeds even when it prints differences.
lint-go:
	@$(PACKAGES) gofmt:golang-go
	@! gofmt -d $(GO_FILES) 2>&1 | grep ''

# Debian's rustfmt knows no later edition.
lint-rust:
	@$(PACKAGES) rustfmt:rustfmt
	@rustfmt --edition 2021 --check $(RUST_FILES)

lint-js: node-tools
	@NODE_PATH=$(NODE_TOOLS) $(NODE_TOOLS)/.bin/eslint --max-warnings 0 \
	    --config tools/lint/eslint.config.cjs $(JS_FILES)

lint-js-types: node-tools
	@$(NODE_TOOLS)/.bin/tsc --noEmit --allowJs --checkJs --strict \
	    --target es2022 --lib es2022,dom,dom.iterable --skipLibCheck \
	    $(TYPED_JS_FILES)
