from tests.support import DATA
from tests.surface import surface


def test_public_names_signatures_and_flags_are_the_pinned_ones():
    # Released programs rely on these. Add to the file; a line may change only by gaining keywords.
    assert surface() == (DATA / "surface.txt").read_text(encoding="utf-8").splitlines()
