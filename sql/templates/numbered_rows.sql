-- A CTE that holds source rows, with their positions.
(SELECT row_number() OVER () AS __cluster_position, * FROM $name)
