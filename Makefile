# Each target installs what it needs. CONTRIBUTING.md says what they do.

# Otherwise make would try to build the folder import/onnx from import/onnx.cpp.
MAKEFLAGS += --no-builtin-rules

PYTHON ?= python3
# That of the machine with the GPU.
GPU_PYTHON ?= $(or $(filter python3.%,$(PYTHON)),3.12)
JOBS ?= $(shell nproc)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
export ORT_DISABLE_TELEMETRY := 1

BIN := .venv/bin
# clang-tidy takes the batches of a unity build, which parses the headers far fewer times.
LINTED := build/lint
GPU_BUNDLE := build/gpu-bundle
OTHER_ARCHITECTURE := $(if $(filter x86_64,$(shell uname -m)),aarch64,x86-64)

# The newest that apt offers.
LLVM = $(or $(shell apt-cache pkgnames llvm-2 2>/dev/null | sed -n 's/^llvm-\(2[0-2]\)$$/\1/p' | sort -n | tail -n 1),22)

BUILD_PACKAGES := ca-certificates cmake g++ ninja-build pkg-config python3-dev python3-venv \
  bubblewrap libcli11-dev libcsv-dev libfmt-dev libhwloc-dev libpcre2-dev libprotobuf-dev libseccomp-dev libsodium-dev \
  libtomlplusplus-dev libxxhash-dev libcurl4-openssl-dev libsqlite3-dev libsqlitecpp-dev libz3-dev libzip-dev nlohmann-json3-dev protobuf-compiler zlib1g-dev
TEST_PACKAGES = libgmock-dev libgtest-dev iproute2 spin qemu-user g++-$(OTHER_ARCHITECTURE)-linux-gnu \
  libosmesa6 ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd \
  g++-riscv64-linux-gnu clang-$(LLVM) lld-$(LLVM) llvm-$(LLVM) $(ON_DEBIAN)
# Ubuntu has neither under that name, and their tests skip without them.
ON_DEBIAN = $(if $(shell grep -x ID=debian /etc/os-release),chromium linux-perf)

# Folders are listed too, so that removing a file counts as a change.
INSTALLED_FROM := CMakeLists.txt pyproject.toml \
  $(shell find $(wildcard cmake python src) -name __pycache__ -prune -o -print)
CODE_FOLDERS := $(wildcard bench examples python src tests)
FORMATTED = $(shell find $(CODE_FOLDERS) -name '*.cpp' -o -name '*.h' -o -name '*.c')

.PHONY: all demo test test-full starter-store lint format sanitize bench gpu-bundle gpu-check clean
.PHONY: build-packages test-packages
.NOTPARALLEL:
.DELETE_ON_ERROR:

all: .venv/installed

demo: all
	$(BIN)/sunward optimize examples/demo.graph -o build/demo --budget 10

test-full: export SUNWARD_TEST_FULL := 1
test-full: .venv/replicas.txt
test test-full: all .venv/test.txt .venv/openpi .venv/miniwob | test-packages
	cmake --preset release
	cmake --build --preset release
	ctest --preset release --parallel $(JOBS)
	SUNWARD_HOME="$(CURDIR)/build/release/home" $(BIN)/python -m pytest --numprocesses $(JOBS)

# About half an hour, on a quiet machine.
starter-store: all .venv/bench.txt
	cmake --build --preset release --target learning
	$(BIN)/python bench/learning.py "$$(mktemp -d)" --write-starter

lint: .venv/build.txt .venv/lint.txt | test-packages
	@$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	cmake --preset release -B $(LINTED) -DSUNWARD_BUILD_PYTHON=ON
	cmake --build $(LINTED) --target sunward_onnx_schema
	@sed -n 's/^ *"file": "\([^"]*\)".*/\1/p' $(LINTED)/compile_commands.json | grep -v nanobind | \
	  xargs -d '\n' -n 1 -P $(JOBS) $(BIN)/clang-tidy --quiet --config-file=.clang-tidy -p $(LINTED)

format: .venv/lint.txt
	@$(BIN)/clang-format -i $(FORMATTED)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

sanitize: .venv/build.txt | test-packages
	cmake --preset asan
	cmake --build --preset asan $(LAYERS:%=--target test_%)
	ctest --preset asan --parallel $(JOBS) $(if $(LAYERS),-R "^($$(echo $(LAYERS) | tr ' ' '|'))$$")

bench: all .venv/bench.txt
	$(BIN)/python bench/race.py $(ARGS)

# On a machine with a network. The folder is then carried to one with a GPU.
gpu-bundle: .venv/build.txt .venv/bundle.txt | test-packages
	cmake --preset release -DSUNWARD_BUILD_PYTHON=ON
	scripts/make-gpu-bundle $(GPU_BUNDLE) build/release $(GPU_PYTHON)

gpu-check:
	@test -f $(GPU_BUNDLE)/check || $(MAKE) gpu-bundle
	PYTHON=$(PYTHON) sh $(GPU_BUNDLE)/check $(ARGS)

clean:
	rm -rf build .venv

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)

# Debian 13 has no Oclgrind, whose tests skip without it. Chromium's lighter build only saves time.
test-packages:
	@scripts/install-packages $(TEST_PACKAGES)
	@scripts/install-packages $$(apt-cache pkgnames 2>/dev/null | grep -x -e oclgrind -e chromium-headless-shell)

# An environment that was left half made has no pip.
$(BIN)/pip: | build-packages
	$(PYTHON) -m venv .venv

.venv/%.txt: pyproject.toml | $(BIN)/pip
	$(BIN)/python scripts/requirements.py $* > $@
	$(BIN)/python -m pip install --quiet --requirement $@

# The fleet's tests use openpi's own client. It pins an old NumPy, which it does not need.
.venv/openpi: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-deps openpi-client
	@touch $@

# The agent's tests use only its pages, so they need no Selenium.
.venv/miniwob: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-deps miniwob
	@touch $@

# pip builds in the release preset's folder, so the C++ tests link the same objects.
.venv/installed: .venv/build.txt $(INSTALLED_FROM)
	$(BIN)/python -m pip install --verbose --no-build-isolation --no-deps \
	  --config-settings=build-dir=build/release --config-settings=logging.level=ERROR \
	  --config-settings=cmake.define.CMAKE_INSTALL_MESSAGE=NEVER .
	@touch $@
