"""Results as sentences, tables, plots and the HTML report."""
