#!/usr/bin/env bash
# Build a wheel of the last commit from its git URL, and use it in a new environment outside the checkout.
# The arguments, if any, are a command that runs another without a network.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
"${PYTHON:-python3}" -m venv env
install() { env/bin/pip install --quiet --no-compile "$@"; }
env/bin/pip wheel --quiet --no-deps "git+file://$checkout"
cp -r "$checkout"/tests/kept_formats/v1/* .

echo "== exports score with requirements/scoring.txt alone"
install -r "$checkout/requirements/scoring.txt"
install --no-deps ./*.whl
for model in deepfm gbdt-lr; do
  "$@" env/bin/rec-dist predict "clicks/$model-export" clicks/rows.csv --out "$model.csv"
  test "$(wc -l <"$model.csv")" -eq "$(wc -l <clicks/rows.csv)"
done
"$@" env/bin/rec-dist recommend sequences/comirec-sa-export --history i2,i4 --top 3
{ "$@" env/bin/rec-dist evaluate clicks/deepfm 2>&1 || true; } | grep "which is not installed"

echo "== the wheel's own dependencies run the demo, and it holds its recipes and templates"
install --constraint "$checkout/requirements/base.txt" ./*.whl
"$@" env/bin/rec-dist demo 2>&1 | tee demo.log
grep -q "local tables" demo.log
test "$(grep -c "pip install --no-deps fbgemm-gpu" demo.log)" -eq 1
"$@" env/bin/python - <<'PYTHON'
import rec_dist

rec_dist.train("clicks/data", "fm", "run", config="bars/fm", max_steps=2)
rec_dist.report(["run"], "report.html")
rec_dist.export("run", "export")
PYTHON
echo "install: 1 passed, 0 failed"
