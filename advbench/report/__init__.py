"""The run report, the dashboard and the sweep table, built from run directories alone."""
