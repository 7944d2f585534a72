"""Works out which values a schema allows, as a graph of shapes."""
