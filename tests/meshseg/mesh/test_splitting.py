import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from meshseg.mesh.splitting import split_by_class


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 9)] * 3, st.sampled_from([-1, 0, 70_000])), min_size=1))
def test_each_class_gets_one_copy_of_each_vertex_that_it_uses(rows):
    table = np.array(rows, np.int32)
    faces, labels = table[:, :3], table[:, 3]
    sources, copy_labels, split = split_by_class(faces, labels)
    expected = sorted({(row[3], vertex) for row in rows for vertex in row[:3]})
    assert list(zip(copy_labels, sources, strict=True)) == expected
    assert (sources[split] == faces).all() and (copy_labels[split] == labels[:, None]).all()
