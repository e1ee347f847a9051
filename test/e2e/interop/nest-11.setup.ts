import nest from '@nestjs/microservices/package.json' with { type: 'json' };

if (!nest.version.startsWith('11.'))
  throw new Error(`These tests were to run on Nest 11, not ${nest.version}`);
