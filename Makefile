# `make demo` and `make test` create .venv and install into it first. PYTHON=... picks the interpreter, and
# TORCH_INDEX=... the index that PyTorch comes from.
PYTHON ?= python$(shell cat .python-version) python3 python3.15
BIN := .venv/bin
SUPPORTED := import sys; sys.exit(sys.version_info < (3, 14))
SAMPLES := samples/person.jpg samples/shirt.jpg samples/dance.mp4

.PHONY: demo test lint install animation

demo: install
	mkdir -p out
	$(BIN)/odpg-video render $(SAMPLES) -o out/demo.mp4 --overwrite

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The picture at the top of the README.
animation: install
	$(BIN)/python -m pipelines.assets.render_readme_animation

install: .venv/installed

.venv/installed: pyproject.toml | $(BIN)/pip
	$(if $(TORCH_INDEX),$(BIN)/pip install torch torchvision --index-url $(TORCH_INDEX))
	$(BIN)/pip install -e ".[dev]"
	touch $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
		"$$python" -c "$(SUPPORTED)" 2>/dev/null || continue; \
		"$$python" -m venv .venv && exit 0; \
		echo "$$python cannot create .venv. On Debian or Ubuntu run: sudo apt-get install python3-venv" >&2; exit 1; \
	done; \
	echo "odpg-video needs Python 3.14 or later (tried: $(PYTHON)). Install one, then run: make PYTHON=/path/to/python3.14" >&2; \
	exit 1
