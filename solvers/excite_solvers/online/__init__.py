"""The experiment that runs beside a rig: recursive estimator, planner and guards."""
