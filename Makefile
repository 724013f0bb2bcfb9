PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow lint peers

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt --editable ".[antispoof,dev,diffusion,onnx,sidechannel,tensorboard,transformers]"
	# Test oracles. The pins of the first conflict with current packages, and the second asks for
	# the OpenCV build that needs a display's libraries.
	$(BIN)/python -m pip install --no-deps torchattacks==3.5.1 invisible-watermark==0.2.0
	touch $@

demo: install
	$(BIN)/advbench experiment=transfer

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The other tools that the benchmarks in scripts/ time.
peers: install
	$(BIN)/python -m pip install adversarial-robustness-toolbox scared
	# It is plain Python, but declares nothing newer than 3.13.
	$(BIN)/python -m pip install --no-deps --ignore-requires-python torchattack
	$(BIN)/python -m pip install --no-deps pyautoattack
