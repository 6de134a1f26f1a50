"""Studies of many runs: `sweep`, `search`, `report` and `design`."""
