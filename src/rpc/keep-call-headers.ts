import { Observable, type Subscriber } from 'rxjs';
import type { HeaderPropagation } from '../message/header-propagation.js';

/**
 * An Observable's request is sent on subscription, which may come after `withHeaders` has returned, or inside another
 * one. This gives it exactly the headers that are current now. Outside any context, the subscriber's headers apply.
 */
export function keepCallHeaders<T>(replies: Observable<T>, propagation?: HeaderPropagation): Observable<T> {
  if (!propagation?.hasContext) return replies;
  return new Observable(propagation.bind((subscriber: Subscriber<T>) => replies.subscribe(subscriber)));
}
