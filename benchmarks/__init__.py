"""Speed, memory and endurance, measured beside peers in one run. See docs/explanation/performance.md."""
