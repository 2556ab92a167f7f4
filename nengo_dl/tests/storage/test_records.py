import dataclasses

import pytest

from nengo_dl.storage.records import RECORDS


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_of_a_circuit_has_a_name_in_files(name):
    """A new field needs an entry in the table, and a default for the older files."""
    cls, stored = RECORDS[name]
    assert {field.name for field in dataclasses.fields(cls)} == set(stored)
