PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
ALL_INSTALLED := .venv/.all-installed
# requirements.txt pins every library, and the extras choose among them.
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.txt --editable

# A variable reaches the command through the environment, so that a path may hold spaces, quotes or anything else.
# Only those on make's own command line count: TEST or MODEL may well be set in a shell for other reasons.
given = $(filter command line,$(origin $(1)))
flag = $(if $(and $(call given,$(1)),$(value $(1))),$(2) "$$FINETUNE_$(1)")
$(foreach name,TRAIN DEV TEST MODEL OUT GPUS REPO DATA,$(eval export FINETUNE_$(name) := $$(value $(name))))
extra = $(if $(call given,ARGS),$(ARGS))

.PHONY: help install extras baselines evaluate push test test-slow lint docs generate benchmark lock

help:
	@echo 'make train-NAME  [TRAIN=f DEV=f TEST=f MODEL=m OUT=dir GPUS=n ARGS="..."]  runs recipes/NAME.yaml'
	@echo '                 NAME: $(basename $(notdir $(wildcard recipes/*.yaml)))'
	@echo 'make baselines   [TRAIN=f DEV=f TEST=f MODEL=encoder OUT=dir ARGS="..."]  with no TRAIN, on the classifier sample'
	@echo 'make evaluate    MODEL=run TEST=f'
	@echo 'make push        MODEL=run REPO=owner/name [ARGS=--public]'
	@echo 'make extras      adds the heavy extras: peft, Optuna, Ray and spaCy'
	@echo 'make test | test-slow | lint | docs | generate | benchmark | install | lock'

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' \
		|| { echo 'finetune needs Python 3.14. Install it, or name it: make PYTHON=path/to/python ...' >&2; exit 2; }
	@echo 'Installing into .venv; this takes a few minutes, once.' >&2
	@$(PYTHON) -m venv --clear .venv
	@$(PIP_INSTALL) '.[dev,llm,metrics,onnx,serve,tensorboard]' >&2
	@touch $@

extras: $(ALL_INSTALLED)

$(ALL_INSTALLED): $(INSTALLED)
	@$(PIP_INSTALL) '.[docs,lora,ray,spacy,tune]' >&2
	@touch $@

train-%: $(INSTALLED)
	@$(BIN)/finetune train $* $(call flag,TRAIN,--train) $(call flag,DEV,--dev) $(call flag,TEST,--test) \
		$(call flag,MODEL,--model) $(call flag,OUT,--out) $(call flag,GPUS,--processes) $(extra)

baselines: $(INSTALLED)
	@$(BIN)/finetune baselines $(or $(call flag,TRAIN,--train),$(if $(extra),,classifier)) $(call flag,DEV,--dev) \
		$(call flag,TEST,--test) $(call flag,MODEL,--model) $(call flag,OUT,--out) $(extra)

evaluate: $(INSTALLED)
	@$(BIN)/finetune evaluate $(or $(call flag,MODEL),$(error Give MODEL=run)) $(or $(call flag,TEST),$(error Give TEST=file)) $(extra)

push: $(INSTALLED)
	@$(BIN)/finetune push $(or $(call flag,MODEL),$(error Give MODEL=run)) $(or $(call flag,REPO),$(error Give REPO=owner/name)) $(extra)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m 'not slow' $(extra)

test-slow: $(ALL_INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m slow $(extra)

lint: $(ALL_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(ALL_INSTALLED)
	$(BIN)/mkdocs build --strict --quiet

generate: $(INSTALLED)
	$(BIN)/python -m scripts.generate

benchmark: $(ALL_INSTALLED)
	$(BIN)/python -m benchmarks.speed $(extra)
	$(if $(extra),,$(BIN)/python -m benchmarks.commands)
	$(if $(call flag,DATA),$(BIN)/python -m benchmarks.time_to_score $(call flag,DATA))

# Pins what is installed in .venv. torch brings the right CUDA libraries for each machine, so they are left out.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | grep -v -i -E '^(nvidia|cuda)' \
		| sed -e 's/+.*//' -e 's/^triton.*/&; sys_platform == "linux"/' > requirements.txt
