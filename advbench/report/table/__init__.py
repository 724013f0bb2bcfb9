"""The experiment `table`: runs pivoted into a table and a figure for a paper."""
