-- Local grants are kept in their broker's memory. A broker that expects them as rows would miss what ends them, so it
-- must refuse this format.
DELETE FROM grants WHERE broker IS NOT NULL
