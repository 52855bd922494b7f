"""A release's vectors and query encoder, in the forms that other systems take."""
