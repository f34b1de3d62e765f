"""The choices that are made from the data, once per problem."""
