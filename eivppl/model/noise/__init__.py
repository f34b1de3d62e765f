"""From a table and the description of its noise to each variable's measurements."""
