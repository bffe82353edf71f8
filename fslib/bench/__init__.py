"""The workbench: settings, data sets, the store, results, reports and commands. It calls the core."""
