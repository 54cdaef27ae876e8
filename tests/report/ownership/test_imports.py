import subprocess
import sys


def test_ownership_report_does_not_import_torch():
    code = "import sys, predseg.report.ownership.figures; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
