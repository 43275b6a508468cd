# Too long for `make test`. The last two build their own environments, under $DLMAGIC_ENVS or the temporary folder.
.PHONY: test-launches test-windows matrix

ROWS ?= oldest colab python314 newest

test-launches: $(VENV)/ready
	$(BIN)/pytest -q -n 2 -m slow tests/platforms/test_casebook_launches.py

test-windows:
	scripts/windows-python -m pytest -q -p no:cacheprovider -m "" tests/platforms/test_without_fork.py

matrix:
	failed=; for row in $(ROWS); do \
	  echo "== $$row"; \
	  scripts/matrix-python $$row -m pytest -q -n 2 --tb=short -m slow tests/platforms/test_versions.py || failed="$$failed $$row"; \
	done; test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }
