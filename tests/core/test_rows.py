from tests.support import assert_row_fits_table
from workbench.core.rows import ExperimentRow, RunRow


def test_rows_have_their_tables_columns():
    assert_row_fits_table(ExperimentRow, "experiments")
    assert_row_fits_table(RunRow, "runs")
