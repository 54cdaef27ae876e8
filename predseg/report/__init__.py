"""Tables and figures, for the workflow's reports and for `predseg score --out`."""
