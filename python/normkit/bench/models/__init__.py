"""`normkit bench --set models`: whole steps of real models, with normkit and without."""
