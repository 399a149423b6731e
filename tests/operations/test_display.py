"""`repr` and `spy`."""

import sparsa

A = sparsa.csr_tensor([0, 1, 3], [1, 0, 2], [2.0, -3.0, 5.0])


def test_repr_and_spy():
    import matplotlib

    matplotlib.use("agg")
    assert repr(A).splitlines()[1:] == ["  (0, 1)  2.", "  (1, 0)  -3.", "  (1, 2)  5."]
    assert len(repr(sparsa.eye(10**5)).splitlines()) == 10
    assert A.spy(values=True).images[0].get_array().tolist() == [[None, 2, None], [-3, None, 5]]
    assert sparsa.eye(10**5).spy().images[0].get_array().count() == 512
