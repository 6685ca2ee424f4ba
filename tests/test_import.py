import subprocess
import sys


def loaded_after(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_heavy_libraries_wait_until_they_are_needed():
    loaded = loaded_after("from meshconv import STD, ConformalDisk, Grid, Mesh, UNet")
    assert "torch" in loaded
    assert not loaded & {"torch_geometric", "matplotlib", "meshio", "numba"}


def test_help_does_not_wait_for_torch():
    assert "torch" not in loaded_after("from meshconv.cli import main; main(['--help'])")
