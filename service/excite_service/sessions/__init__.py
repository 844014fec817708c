"""Live sessions: their state in memory, their recovery, and their routes."""
