"""What can be said about a fit: intervals and findings."""
