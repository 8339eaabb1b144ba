"""The methods of `Client`, one or two for each route, by subject."""
