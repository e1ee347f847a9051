import { Controller, HttpCode, type INestApplication, Logger, Module, Post, UseGuards } from '@nestjs/common';
import { RabbitConsoleModule } from 'nestjs-warren/console';
import { DatabaseModule } from '../database.module.js';
import { ShopModule } from '../shop.module.js';
import { Examples } from './examples.js';
import { LocalOnlyGuard } from './local-only.guard.js';

@Controller()
@UseGuards(LocalOnlyGuard)
class FailuresController {
  constructor(private readonly examples: Examples) {}

  @Post('failures')
  @HttpCode(202)
  async cause(): Promise<void> {
    await this.examples.causeFailures();
    await this.examples.placeOrders();
  }
}

@Module({
  imports: [
    RabbitConsoleModule.forRoot({ path: 'rabbit', guards: [LocalOnlyGuard], readOnly: false }),
    ShopModule,
    DatabaseModule,
  ],
  controllers: [FailuresController],
  providers: [Examples],
})
export class OnCallModule {}

/** Fills the console of an app that is listening, and prints where it is. */
export async function introduceConsole(app: INestApplication): Promise<void> {
  await app.get(FailuresController).cause();
  const url = await app.getUrl();
  Logger.log(`The console is at ${url}/rabbit, with some failures caused on purpose`, 'Shop');
  Logger.log(`For more of them: curl -X POST ${url}/failures`, 'Shop');
}
