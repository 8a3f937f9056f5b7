"""Users' own models. They travel as source text: to the workers with the job, and to later commands in RUN."""
