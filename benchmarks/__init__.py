"""Speed, memory and endurance, beside peers in one run. See docs/explanation/performance.md."""
