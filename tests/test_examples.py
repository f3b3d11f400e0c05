import re
from pathlib import Path

import pytest
from checking import run_python

ROOT = Path(__file__).parents[1]


def test_heat_inverse_recovers_the_map():
    output = run_python(ROOT / "examples" / "heat_inverse.py", "--size", 16, "--iterations", 40)
    found, uniform = map(float, re.search(r"map error: ([\d.]+)% \(a uniform plate is ([\d.]+)%", output).groups())
    assert found < uniform / 3


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs" / "usage.md"], ids=lambda page: page.name)
def test_the_code_in_a_page_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    run_python(tmp_path / "page.py")
