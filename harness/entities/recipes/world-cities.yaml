# The quickstart's table: cities of the world from GeoNames (CC BY 4.0), with population as popularity.
domain: cities
geonames: {smallest: 1000, largest: 10000000}
tokenizers: HuggingFaceTB/SmolLM2-135M-Instruct
