"""`samerun bisect`: the commit at which a model's results or its speed changed."""
